import { bodyText, urlOf } from "./api.js";

// Neither holds the key itself, since they get pasted into places that others read.

export function asCurl({ fields, schema, hasKey }) {
  const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  return [
    `curl ${quoted(urlOf("v1/chat/completions"))}`,
    "-H 'Content-Type: application/json'",
    ...(hasKey ? ['-H "Authorization: Bearer $FERRULE_API_KEY"'] : []),
    `-d ${quoted(bodyText(fields, schema))}`,
  ].join(" \\\n  ");
}

export function asPython({ fields, schema, hasKey }) {
  const key = hasKey ? 'os.environ["FERRULE_API_KEY"]' : '"unused"';
  return [
    ...(schema ? ["import json"] : []),
    ...(hasKey ? ["import os"] : []),
    "from openai import OpenAI",
    "",
    // Three quotes in a row cannot occur in JSON, but for one that is escaped.
    ...(schema ? [`schema = json.loads(r"""${schema} """)`] : []),
    `client = OpenAI(base_url=${JSON.stringify(urlOf("v1"))}, api_key=${key})`,
    "reply = client.chat.completions.create(",
    ...Object.entries(fields).map(([name, value]) => `    ${name}=${JSON.stringify(value)},`),
    ...(schema ? ['    response_format={"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}},'] : []),
    ")",
    "print(reply.choices[0].message.content)",
    "",
  ].join("\n");
}
