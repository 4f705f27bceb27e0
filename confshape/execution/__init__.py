"""Run fit tasks and post-processing jobs on workers: batching, retries, autoscaling and the executors."""
