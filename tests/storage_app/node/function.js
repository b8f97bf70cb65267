// Makes the calls that the event lists, and gives what each returns or throws, as Python would.
const parts = {
  files: new (require('./storage').storage)(),
  tables: new (require('./nosql').nosql)(),
  state: require('wallet').state,
};
const camel = (name) => name.replace(/_(.)/g, (_, letter) => letter.toUpperCase());

async function call(target, given, options) {
  const [part, method] = target.split('.');
  const named = Object.entries(options).map(([name, value]) => [camel(name), value]);
  if (named.length) given.push(Object.fromEntries(named));
  const result = await parts[part][method](...given);
  return method === 'read' ? [result.data ?? result.item, result.version] : result;
}

exports.handler = async (event) => {
  const results = [];
  for (const each of event) results.push(await call(...each).catch(String));
  return results;
};
