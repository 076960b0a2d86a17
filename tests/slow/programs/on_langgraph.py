from desk_tools import delay, refund
from langchain_anthropic import ChatAnthropic
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

model = ChatAnthropic(model="claude-sonnet-4-6", max_tokens=100).bind_tools([delay, refund])
graph = StateGraph(MessagesState)
graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
graph.add_node("tools", ToolNode([delay, refund]))
graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
print(graph.compile().invoke({"messages": [("user", "Order A-1 is late.")]})["messages"][-1].text)
