/** The served models, and the wait for a server that has gone. It sends "connected" once the models are known. */
import { Away, callForJson, isHealthy } from "./api.js";
import { say } from "./dom.js";

const RETRY_PAUSE = 1000;

export const pause = () => new Promise((resolve) => setTimeout(resolve, RETRY_PAUSE));

export const connection = Object.assign(new EventTarget(), { models: [] });
let waiting = null;
let attempts = 0;

export async function connect() {
  const attempt = ++attempts;
  try {
    const { data } = await callForJson("v1/models");
    if (attempt !== attempts) return;
    connection.models = data;
    say("connection", "");
    connection.dispatchEvent(new Event("connected"));
  } catch (error) {
    if (attempt !== attempts) return;
    if (error instanceof Away) untilBack();
    else say("connection", error.message, "bad");
  }
}

export function untilBack() {
  say("connection", "The server is not answering. This page will go on when it is back.", "bad");
  return (waiting ??= (async () => {
    do await pause();
    while (!(await isHealthy()));
    waiting = null;
    await connect();
  })());
}
