name: sample
temperature: 1.0
top_p: 1.0
