"""Follows one job as an Airflow task would: the operator has its SparkSubmitHook submit it, and poll until its end.

The argument is the operator's own, as JSON.
"""

import json
import sys

from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator  # type: ignore[import-not-found]

SparkSubmitOperator(task_id="job", name="Job", **json.loads(sys.argv[1])).execute({})
