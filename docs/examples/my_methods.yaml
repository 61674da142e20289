# Run from this directory, so that my_methods.py can be imported. The data is synthetic.
dataset: {name: synthetic, queries: 300}
clicks: {model: "my_methods:above_the_fold"}
learners:
  my_loss: {model: linear, loss: "my_methods:huber"}
  my_torch_loss: {model: mlp, loss: "my_methods:pairwise_exponential", params: {sharpness: 0.5}}
  my_estimator: {method: lambdamart, estimator: "my_methods:smoothed_rate"}
  my_scorer: {model: "my_methods:Gated", loss: softmax, hidden: 32}
