name: custom
_target_: foveate.benchmarks.custom.Custom
path: null  # a CSV, xlsx, JSONL or JSON file with `image`, `question` and `answer`, or a folder of images
images: null  # where relative image paths start; by default the file's folder
root: ${data}
task: null  # open, yes_no, choice or caption; by default told from the rows
question: null  # for rows that have none
match: any  # the rule for open answers: any, exact, vqa, anls, relaxed or contains
group: null  # rows that share this column count once, and as right only if all are
other_groups: null  # further metrics of that kind, as {name: column}
mean_over: null  # the headline is the mean of the means of this column's categories
vocabulary: null  # objects to look for in captions: one category a line, then its synonyms
verbatim: false  # ask `question` exactly as written, with no hint added and no options or instruction taken out
