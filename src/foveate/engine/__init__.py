"""Runs the passes that methods ask for: batched, each distinct pass once, with image features and prefix KV shared.

passes      what methods ask for and get back (imports no torch)
driver      steps the methods' generators in threads, and merges their passes
scheduler   which rows run in the next step
runner      one step on the device
attention   the one attention function
decoding    logits to tokens
memory      the KV slots and the bounded cache
"""
