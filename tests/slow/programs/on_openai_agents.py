import agents
from desk_tools import delay, refund

agents.set_tracing_disabled(True)

tools = [agents.function_tool(refund)]
billing = agents.Agent(name="Billing", instructions="You refund late orders.", model="gpt-4o", tools=tools)
tools = [agents.function_tool(delay)]
triage = agents.Agent(name="Triage", instructions="You find delays.", model="gpt-4o", tools=tools, handoffs=[billing])
print(agents.Runner.run_sync(triage, "Order A-1 is late.").final_output)
