name: greedy
temperature: 0.0
top_p: 1.0
