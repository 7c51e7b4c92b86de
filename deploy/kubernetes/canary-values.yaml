# On top of values.yaml: a release of gateways alone, on the same fleet.
defaults: {enabled: false}
services:
  gateway: {enabled: true}
