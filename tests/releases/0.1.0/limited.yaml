{
 "name": "limited",
 "data": {
  "train": "flowers.csv",
  "validation": 0.4
 },
 "limits": [
  {
   "actual": "virginica",
   "max": 0.4
  }
 ],
 "parameters": {
  "epochs": 30,
  "batch_size": 16,
  "network": "own:network"
 }
}