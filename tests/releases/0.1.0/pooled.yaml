{
 "name": "pooled",
 "data": {
  "train": "digits",
  "classes": [
   2,
   7,
   9
  ],
  "max_train": 150
 },
 "pool": "pairs",
 "parameters": {
  "model": "pairwise",
  "sets": 0,
  "top_k": 2,
  "calibration": "platt"
 }
}