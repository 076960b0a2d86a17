// A logistics agent on the Vercel AI SDK. It knows nothing of Runback:
//
//   npm install
//   runback exec --proxy -- node agent.js "How long is the delay at the Utrecht warehouse?"
//
// OPENAI_API_KEY, OPENAI_BASE_URL and MODEL choose the model. The tool's description is too vague on purpose.

import { readFileSync } from "node:fs";
import { openai } from "@ai-sdk/openai";
import { generateText, isStepCount, tool } from "ai";
import { z } from "zod";

const DELAY_DAYS = { AMS: 0, RTM: 1, UTR: 3 };

const warehouseStatus = tool({
  description: "Gets status.",
  inputSchema: z.object({ region: z.string() }),
  execute: ({ region }) =>
    Object.hasOwn(DELAY_DAYS, region) ? { region, delay_days: DELAY_DAYS[region] } : { error: "unknown region" },
});

function question() {
  const replayed = process.env.RUNBACK_REPLAY_INPUT; // a file that says which run is being run again
  if (process.argv[2]) return process.argv[2];
  if (replayed) return JSON.parse(readFileSync(replayed, "utf8")).question;
  console.error("usage: node agent.js QUESTION");
  process.exit(2);
}

const { text } = await generateText({
  model: openai.chat(process.env.MODEL ?? "gpt-4o-mini"),
  system: "You are a logistics assistant. Use the tools to answer.",
  prompt: question(),
  tools: { warehouse_status: warehouseStatus },
  stopWhen: isStepCount(4),
  temperature: 0.7,
  maxOutputTokens: 100,
  telemetry: { isEnabled: false },
});
console.log(text);
