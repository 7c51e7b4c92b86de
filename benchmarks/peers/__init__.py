"""PARL beside the engines that one would pick instead."""
