// Asking the model for the last turn of a conversation.
import { streamChat } from "./api.js";
import { chosenModel } from "./models.js";
import { requestFields, systemPrompt } from "./settings.js";

// An earlier question that got no answer is left out: some templates want the roles to alternate.
function messagesOf(turns) {
  const earlier = turns.slice(0, -1).filter((turn) => turn.answer).flatMap((turn) => [
    { role: "user", content: turn.question },
    { role: "assistant", content: turn.answer, reasoning_content: turn.reasoning || undefined },
  ]);
  const system = systemPrompt() ? [{ role: "system", content: systemPrompt() }] : [];
  return [...system, ...earlier, { role: "user", content: turns.at(-1).question }];
}

// Fills in the last turn, calling `onGrowth` as it goes. A failure ends up in the turn too.
export async function fetchReply(turns, signal, onGrowth) {
  const turn = turns.at(-1);
  try {
    const fields = { ...requestFields(), model: chosenModel() || undefined, messages: messagesOf(turns) };
    for await (const chunk of streamChat(fields, signal)) {
      const [{ delta, finish_reason: finish }] = chunk.choices;
      turn.reasoning += delta.reasoning_content ?? "";
      turn.answer += delta.content ?? "";
      if (finish) Object.assign(turn, { finish, timings: chunk.timings });
      onGrowth();
    }
  } catch (error) {
    if (!signal.aborted) Object.assign(turn, { finish: "failed", error: error.message });
  }
}
