apiVersion: v2
name: parl
description: PARL's services and its operator, on a Kafka and a Redis that you run.
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.25.0-0"
