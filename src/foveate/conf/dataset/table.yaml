# What a benchmark's YAML file starts from. A column may also be given as a Jinja template over the row's columns.
_target_: foveate.benchmarks.table.Table
file: ${.name}  # with data=DIR, the table is DIR/FILE.parquet, or else in the folder DIR/FILE
root: ${data}

hub: null  # a Hugging Face dataset, or several that are tried in order
config: null  # its configuration, if it has several
split: test
rows: null  # how many rows the hub's copy must have
path: null  # in place of the hub: a Parquet, CSV or JSON file, or a folder with a copy of the repository
image_table: null  # {config, id, image} of a second table, whose ids the `image` column then holds
images: null  # in place of the hub, that second table's Parquet file

id: null  # by default the row's number from 0
image: image  # a column, a list of columns, or null
named_images_only: false  # show only the images that the text names, as in <image 2>
question: question
hint: null  # a line before the question
options: null  # a list of columns; or one that holds a list, or a text such as "(a) red (b) blue"
letters: null  # if the question lists its options itself: a row is a choice if its answer is one of these letters
answer: answer  # a text or a list of texts; for a choice, an option's letter, its text, or its index from 0
blank: null  # a text that stands for an empty cell

task: null  # open, yes_no or choice; by default a row is a choice if it has options, and otherwise open
prompt: null  # a template, which also knows `question`, `hint` and `lettered_options`; null is the protocol's wording
max_new_tokens: 32

match: any  # the rule for open answers: any, exact, vqa, anls, relaxed or contains
group: null  # rows that share this column count once, and as right only if all are
other_groups: null  # further metrics of that kind, as {name: column}
mean_over: null  # the headline is the mean of the means of this column's categories
report_by: null  # a column, or a list of them, whose values are also reported on their own
unions: null  # further such parts, as {name: [values]}
