"""The catalogue of public benchmarks, their archives and directory layouts."""
