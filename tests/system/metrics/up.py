"""`parl up`, on a Kafka that is running already: a second one would take seconds to start."""

import os

from parl_cli import main, supervisor


class Running:
    address, alive = os.environ["PARL_KAFKA"], True

    def __init__(self, *ignored, **keywords):
        pass

    start = wait_ready = stop = __init__


supervisor.KafkaServer = Running
main()
