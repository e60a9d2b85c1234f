"""Spark at its best: local[2], two shuffle partitions, and a JVM that one file has warmed up."""

import os
import sys
import tempfile
import time

from pyspark.sql import SparkSession
from pyspark.sql import functions as f
from pyspark.streaming import StreamingContext

from benchmarks import lambdas
from benchmarks.jobs import CAMPAIGN_OF_AD, report, task


def structured(files, scratch):
    reader = spark.readStream.option("maxFilesPerTrigger", 1)
    path = f"{files[0].parent}/{{{','.join(file.name for file in files)}}}"
    if job == "wordcount":
        totals = reader.text(path).select(f.explode(f.split("value", " "))).groupBy("col").count()
    elif job == "ads":
        events = reader.schema("ad_id string, event_type string, event_time long").json(path)
        campaigns = spark.createDataFrame(CAMPAIGN_OF_AD.items(), "ad_id string, campaign int")
        views = events.where("event_type = 'view'").join(f.broadcast(campaigns), "ad_id")
        totals = views.groupBy("campaign", f.expr("event_time div 10000")).count()
    else:
        totals = reader.schema("user string, amount long").csv(path).groupBy("user").sum("amount")
    writer = totals.writeStream.format("memory").queryName("totals").outputMode("update")
    began = time.perf_counter()
    writer.option("checkpointLocation", scratch).trigger(
        availableNow=True
    ).start().awaitTermination()
    seconds = time.perf_counter() - began
    final = {}
    for *key, total in spark.table("totals").collect():
        final[tuple(key)] = max(total, final.get(tuple(key), 0))  # totals only grow
    return seconds, final.items()


def dstreams(files, scratch):
    ssc = StreamingContext(spark.sparkContext, 0.1)
    ssc.checkpoint(scratch)
    lines = ssc.queueStream([spark.sparkContext.textFile(str(file), 2) for file in files])
    starts, outcome = [], []

    def take(rdd):
        starts.append(time.perf_counter())
        if len(starts) < len(files):
            rdd.count()
        elif len(starts) == len(files):
            totals = rdd.collect()
            outcome.extend([time.perf_counter() - starts[0], totals])

    lambdas.totals(job, lines).foreachRDD(take)
    ssc.start()
    while not outcome:  # Spark pickles `take`, so it cannot hold an Event
        ssc.awaitTerminationOrTimeout(0.2)
    ssc.stop(stopSparkContext=False)
    return outcome


job, files, variant = task()
os.environ |= {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
settings = {
    "spark.ui.enabled": "false",
    "spark.sql.shuffle.partitions": "2",
    "spark.driver.memory": "4g",
    "spark.driver.host": "127.0.0.1",
}
spark = SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
with tempfile.TemporaryDirectory() as scratch:
    globals()[variant](files[:1], f"{scratch}/warm-up")
    report(*globals()[variant](files, f"{scratch}/timed"))
    spark.stop()
