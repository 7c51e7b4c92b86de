"""The seeds that run an app agent in place of a plan.

`programs` makes a random program, which is the run's intent, and `code` is the agent that carries
it out. `turns` puts the real `AgentInstances` into each executor, `deploys` changes their code, and
`story` ties these to a simulation. `checkers` adds to the checks that every seed gets.
"""
