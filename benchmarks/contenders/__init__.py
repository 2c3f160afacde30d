"""What the worker is compared with. Each is a script: BROKER PREDICTIONS_TOPIC ACTIONS_TOPIC OUTPUT_TOPIC."""
