// Dies in the function that its argument names.
function total(cart) { return cart.price; } // @total
function reject() { throw new RangeError('no such order'); } // @reject
function hoard() { for (const all = []; ; ) all.push(new Array(1e5).fill(1)); }
function shout() { throw 'out of stock'; }
function survive() { try { total(); } catch (error) { console.error(error); } }

({ total, reject, hoard, shout, survive })[process.argv[2]](); // @module
