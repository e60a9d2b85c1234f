"""Keep a running count of words inside an asyncio program. Ctrl-C prints all the totals.

nc -lk 9999
python examples/stateful_wordcount.py localhost 9999
"""

import asyncio
import signal
import sys
from collections import Counter

from streamflow import StreamingContext


async def main(host: str, port: int) -> None:
    ssc = StreamingContext(batchDuration=1)
    words = ssc.socketTextStream(host, port).flatMap(str.split)
    totals = words.map(lambda w: (w, 1)).updateStateByKey(lambda new, old: sum(new) + (old or 0))

    def stop(*_: object) -> None:
        ssc.requestStop()  # the loop below ends after the last batch
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a second Ctrl-C exits at once

    signal.signal(signal.SIGINT, stop)
    counts: Counter[str] = Counter()
    async with ssc:
        async for batch in totals:
            counts = Counter(dict(batch.collect()))
            print(f"{batch.time}  {counts.total()} words  {counts.most_common(5)}", flush=True)
    for word_and_count in counts.most_common():
        print(word_and_count)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit("usage: stateful_wordcount.py HOST PORT")
    asyncio.run(main(sys.argv[1], int(sys.argv[2])))
