# For the benchmarks that a language model judges. Its key, if it needs one, goes in OPENAI_API_KEY.
judge:
  model: null # as the server calls it
  url: null # of an OpenAI-compatible server, such as http://localhost:8000/v1; null sends nothing anywhere
  prompt: null # a text file with {} for each slot; null is the benchmark's official prompt
  temperature: 0 # null is the server's own
  max_tokens: null # null is the server's own limit
  concurrency: 32 # requests on their way at a time
  retries: 4 # of a request that meets a busy or broken server
  timeout: 600 # seconds to wait for one reply
  folder: null # keeps the verdicts; null is verdicts/ in the cache
