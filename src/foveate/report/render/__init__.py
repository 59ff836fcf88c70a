"""Tables, plots and samples in the forms that people read: terminal, Markdown, LaTeX, PDF and HTML."""
