"""The PinBall domain: boards, physics and tasks."""
