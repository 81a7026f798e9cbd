apiVersion: v2
name: intarsia
description: Finds the fastest way to run a tensor graph by measuring, and remembers every measurement
type: application
version: 0.1.0
appVersion: 0.1.0
