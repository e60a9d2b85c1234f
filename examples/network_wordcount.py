"""Count the words that arrive each second, as a PySpark-style script.

nc -lk 9999
python examples/network_wordcount.py localhost 9999
"""

import sys

from streamflow import StreamingContext

if len(sys.argv) != 3:
    sys.exit("usage: network_wordcount.py HOST PORT")

ssc = StreamingContext(batchDuration=1)
lines = ssc.socketTextStream(sys.argv[1], int(sys.argv[2]))
counts = lines.flatMap(str.split).map(lambda word: (word, 1)).reduceByKey(lambda a, b: a + b)
counts.pprint(sys.maxsize)

ssc.start()
ssc.awaitTermination()
