{
 "name": "pairs",
 "data": {
  "train": "digits",
  "classes": [
   2,
   7,
   9
  ],
  "max_train": 150
 },
 "parameters": {
  "epochs": 6,
  "batch_size": 16,
  "model": "pairwise",
  "widths": [
   2,
   2,
   4
  ],
  "sets": 2,
  "coupling": {
   "values": [
    "wu-lin-weng",
    "learned"
   ]
  }
 }
}