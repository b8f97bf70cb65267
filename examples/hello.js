// The smallest function in Node.js: wallet run examples/hello.js --input '{"name": "Ada"}'
exports.handler = async (event) => {
  console.log('greeting', event); // goes to the caller, inside the sealed reply
  return { greeting: `Hello, ${event.name ?? 'world'}!` };
};
