# The agent reads every .yaml file in this folder, and reloads when one changes.
# `gpuscale init /etc/gpuscale/rules.d/rules.yaml` writes first rules; /usr/share/gpuscale/rules has examples.
version: 1
