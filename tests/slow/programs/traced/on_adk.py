import asyncio
import os

import exporting
from google.adk.agents import Agent
from google.adk.models import Gemini
from google.adk.runners import InMemoryRunner
from google.adk.tools.agent_tool import AgentTool

exporting.start()
model = Gemini(model="gemini-2.5-flash", base_url=os.environ["MODEL_URL"])


def delay(region: str) -> dict:
    """Gives a region's delay."""
    return {"days": 3}


booker = Agent(name="booker", model=model, description="Books a courier.", instruction="You book couriers.")
desk = Agent(name="desk", model=model, instruction="You help with parcels.", tools=[delay, AgentTool(booker)])
asyncio.run(InMemoryRunner(desk).run_debug("Where is my parcel?", quiet=True))
