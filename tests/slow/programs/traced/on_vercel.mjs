import { createOpenAI } from "@ai-sdk/openai";
import { OTLPTraceExporter } from "@opentelemetry/exporter-trace-otlp-http";
import { BatchSpanProcessor, NodeTracerProvider } from "@opentelemetry/sdk-trace-node";
import * as ai from "ai";
import { z } from "zod";

const provider = new NodeTracerProvider({ spanProcessors: [new BatchSpanProcessor(new OTLPTraceExporter())] });
provider.register();
if (process.env.INTEGRATION) {
  const otel = await import("@ai-sdk/otel"); // since version 7
  ai.registerTelemetry(new otel[process.env.INTEGRATION]());
}
const model = createOpenAI({ baseURL: `${process.env.MODEL_URL}/v1`, apiKey: "none" }).chat("gpt-4o");

async function agent(functionId, system, prompt, tools) {
  const experimental_telemetry = { isEnabled: true, functionId };
  const result = await ai.generateText({ model, system, prompt, tools, stopWhen: ai.stepCountIs(5), experimental_telemetry });
  return result.text;
}

await agent("desk", "You help with parcels.", "Where is my parcel?", {
  delay: ai.tool({
    description: "Gives a region's delay.",
    inputSchema: z.object({ region: z.string() }),
    execute: async () => ({ days: 3 }),
  }),
  booker: ai.tool({
    description: "Books a courier.",
    inputSchema: z.object({ request: z.string() }),
    execute: ({ request }) => agent("booker", "You book couriers.", request),
  }),
});
await provider.shutdown();
