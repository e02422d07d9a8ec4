import { generatePdf } from "billing:invoices/steps";
import { externalTask, variables } from "stele:process";

export default function send(number, email, totalCents) {
  const subject = `Invoice ${number}`;
  const pdf = generatePdf(subject, [`For: ${email}`, `Total: ${(totalCents / 100).toFixed(2)}`]);
  Object.assign(variables, { to: email, subject, text: "Your invoice is attached.", pdf });
  externalTask("send-email");
  return variables.message_id;
}
