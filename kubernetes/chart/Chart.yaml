apiVersion: v2
name: gpuscale
description: The GPU exporter on each GPU node, and a pair of agents that scale services and route jobs
version: 0.1.0
appVersion: 0.1.0
