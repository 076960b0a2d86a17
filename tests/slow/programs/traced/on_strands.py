import os

import exporting
from strands import Agent, tool
from strands.models.openai import OpenAIModel

exporting.start()
model = OpenAIModel(client_args={"base_url": f"{os.environ['MODEL_URL']}/v1", "api_key": "none"}, model_id="gpt-4o")


@tool
def delay(region: str) -> str:
    """Gives a region's delay."""
    return "3 days"


@tool
def booker(request: str) -> str:
    """Books a courier."""
    return str(Agent(model, name="booker", system_prompt="You book couriers.", callback_handler=None)(request))


desk = Agent(model, name="desk", system_prompt="You help with parcels.", tools=[delay, booker], callback_handler=None)
desk("Where is my parcel?")
