"""Text rankers trained on weak labels (Dehghani et al. 2017), and their fusion with encoders."""
