apiVersion: v2
name: baton
description: Runs language-model agent tasks, one or a million, and returns checked results.
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
