// The fields of travel.yaml, and where a message has them.
import type { Message } from "@a2a-js/sdk";

export const READABLE = "application/x-uai-1-readable+json";

export type Flight = { seats: number; cabin?: "economy" | "business" };
export type Booking = { booking: string; total: number };

/** Returns a message's fields. The gateway has checked only the part of this media type. Any other part can hold anything. */
export function fieldsIn<Fields>(message: Message | undefined): Fields {
  const content = message?.parts.find((part) => part.mediaType === READABLE)?.content;
  if (content?.$case !== "data") throw new Error(`The message has no data of the type ${READABLE}.`);
  return content.value.fields;
}
