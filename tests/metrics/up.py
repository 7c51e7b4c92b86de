"""`parl up`, on a Kafka that is running already: a second one would take seconds to start."""

import os

from parl.cli import main
from parl.stack import supervisor


class Running:
    address, alive = os.environ["PARL_KAFKA"], True

    def __init__(self, *ignored, **keywords):
        pass

    start = wait_ready = stop = __init__


supervisor.KafkaServer = Running
main()
