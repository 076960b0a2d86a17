import smolagents
from desk_tools import delay, refund

tools = [smolagents.tool(delay), smolagents.tool(refund)]
agent = smolagents.CodeAgent(tools, smolagents.OpenAIServerModel("gpt-4o"), verbosity_level=-1)
print(agent.run("Order A-1 is late."))
