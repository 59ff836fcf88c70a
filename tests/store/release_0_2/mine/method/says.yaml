_target_: says.Says
file: word.txt
