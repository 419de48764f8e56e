import { crashAndRecover } from './scenario';

crashAndRecover(process.argv[2], console.log).then(
  ({ result }) => {
    console.log(`Finished, with the receipts ${result.receipts.join(', ')}`);
    console.log(`and the note "${result.notes.join()}"`);
  },
  (error: Error) => {
    console.error(error.message);
    process.exit(1);
  },
);
