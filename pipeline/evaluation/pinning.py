from pipeline.evaluation.joining import find_job, start_job  # noqa: F401  TEMPORARY
