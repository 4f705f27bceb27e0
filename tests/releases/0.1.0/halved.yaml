{
 "name": "halved",
 "data": {
  "train": "digits",
  "classes": [
   2,
   7,
   9
  ],
  "max_train": 150
 },
 "early_terminate": {
  "min_epochs": 2,
  "eta": 3
 },
 "parameters": {
  "epochs": 6,
  "batch_size": 16,
  "network": "softmax",
  "learning_rate": {
   "values": [
    0.0001,
    0.001,
    0.01
   ]
  }
 }
}