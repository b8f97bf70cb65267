// Counts a caller's visits in a token that the caller keeps, and can neither read nor change.
// It can present an older token, though: see docs/state.md.
const { state } = require('wallet');

exports.handler = ({ token }) => {
  const visits = (token ? JSON.parse(state.unseal(token)).visits : 0) + 1;
  return { visits, token: state.seal(Buffer.from(JSON.stringify({ visits }))) };
};
