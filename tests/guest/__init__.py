"""Tests of the guest SDKs, and the probe agents that other tests run."""
