name: beam
beams: 5
length_penalty: 1.0
count_prompt: false # true ranks finished beams as transformers 4.29 did, which most published figures used
temperature: 0.0
top_p: 1.0
