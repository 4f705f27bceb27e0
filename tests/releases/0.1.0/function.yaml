{
 "name": "function",
 "function": "own:parabola",
 "metric": "validation/loss",
 "parameters": {
  "x": {
   "values": [
    0,
    1
   ]
  }
 }
}