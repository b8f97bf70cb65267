// Gives `console` the levels and the formats that it has on AWS Lambda.
'use strict';

const fs = require('node:fs');
const { format } = require('node:util');

const LEVELS = ['TRACE', 'DEBUG', 'INFO', 'WARN', 'ERROR', 'FATAL'];

const settings = { isJson: false, lowest: 0, requestId: undefined };

/** Replaces the methods before any package can keep one. */
function install() {
  LEVELS.forEach((level, rank) => {
    console[level.toLowerCase()] = (...parts) => {
      if (rank < settings.lowest) return;
      const line = (settings.isJson ? asJson : asText)(new Date().toISOString(), level, parts);
      process.stdout.write(`${line}\n`);
    };
  });
  console.log = console.info;
}

/** Takes the format and the lowest level from the function's variables. */
function configure({ AWS_LAMBDA_LOG_FORMAT: form = '', AWS_LAMBDA_LOG_LEVEL: level = '' }) {
  settings.isJson = form.toUpperCase() === 'JSON';
  settings.lowest = LEVELS.indexOf(level.toUpperCase());
}

/** Names the request to which the next lines belong. */
function enter(requestId) {
  settings.requestId = requestId;
}

function asText(time, level, parts) {
  return `${time}\t${settings.requestId ?? '-'}\t${level}\t${format(...parts)}`;
}

/** A lone value keeps its structure. Several are formatted, and the first error is spelled out. */
function asJson(timestamp, level, parts) {
  const record = { timestamp, level, requestId: settings.requestId };
  if (parts.length === 1) {
    const spell = (_, value) => (value instanceof Error ? { ...fields(value), ...value } : value);
    try {
      return JSON.stringify({ ...record, message: parts[0] }, spell);
    } catch {
      // It holds itself, or a BigInt.
    }
  }
  const error = parts.find((part) => part instanceof Error);
  return JSON.stringify({ ...record, message: format(...parts), ...(error && fields(error)) });
}

function fields({ constructor, message, stack }) {
  const stackTrace = String(stack ?? '').split('\n');
  return { errorType: constructor?.name, errorMessage: message, stackTrace };
}

/** Puts a line of Wallet's own into the log, whatever the level, with its `details` below. */
function notice(text, details) {
  fs.writeSync(2, `[wallet: ${text}]\n${details === undefined ? '' : `${details}\n`}`);
}

module.exports = { configure, enter, install, notice };
