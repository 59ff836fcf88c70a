"""Runs the passes that methods ask for: batched, each distinct pass once, with image features and prefix KV shared.

Each module uses only those listed after it. First come those that run the passes:

driver, jobs     step the methods' generators in threads, and merge their passes
preparing, requests, edit_checks   turn a pass into a generation, and back into a result
scheduler        which generations run, within the budget of `memory`
prefill          reads prompts as far as no edit acts, with `encoding` for the tower and `marking`
decode           advances every running sequence by one token, through `paged_attention` and `early_attention`
groups, editors  call the hooks of the rows that are edited alike, on the tokens that `packing` lays out
branching        forks and cuts back the sequences that a search asks for
sampling         chooses tokens
costs            who pays for which second
generations      the state of one distinct pass, whose inputs are `contexts`
kv               keys and values, in pages that sequences share, and `recurrent` states beside them
kernels          the library kernel for each device

Then comes what a method asks for and is given:

edits            the hooks
tokens, memos    what a hook is told, and what it keeps
passes           what a method yields and gets back
beams, searches  beam search, and what a search over tokens is
steps            what is kept of a token

Of the latter, only `tokens` and `memos` import torch.
"""
