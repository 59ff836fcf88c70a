"""Runs the passes that methods ask for: batched, each distinct pass once, with image features and prefix KV shared.

passes, edits   what methods ask for and get back (these import no torch)
searches, beams what a search over tokens is, and beam search (nor do these)
driver, jobs    step the methods' generators in threads, and merge their passes
generations     the state of one distinct pass
scheduler       which generations run, within the budget of `memory`
kv              keys and values, in pages that sequences share
recurrent       the states of recurrent layers, which `kv` keeps beside the pages
prefill         reads prompts
decode          advances every running sequence by one token, through `paged_attention`, `groups` and `sampling`
branching       forks and cuts back the sequences that a search asks for
kernels         the library kernel for each device
costs           who pays for which second
"""
